"""Label formats, a module each: `read(path, options)` gives a set, `write(labels, path, options)` notes."""
