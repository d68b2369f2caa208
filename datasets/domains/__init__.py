"""What the data sets of DomainBed share."""
