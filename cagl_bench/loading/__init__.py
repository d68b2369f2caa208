"""Loading plugin files and DomainBed's classes, here and in workers."""
