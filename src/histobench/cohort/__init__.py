"""Each row's patient, site, split and fold, defined once for patches, cells, votes and slides."""
