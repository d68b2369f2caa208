"""The classes of a user's DomainBed checkout, as the family of algorithms `domainbed:NAME`."""
