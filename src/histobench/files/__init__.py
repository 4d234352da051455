"""Reading and writing tables, JSON and YAML. Every other package goes through here."""
