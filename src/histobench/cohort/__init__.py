"""Who a row belongs to: its patient, site, split and fold. Patches, cells, votes and slides all ask here."""
