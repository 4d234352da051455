"""Each task's archives, unpacked into a folder. `unpack` returns rows of `path`, `label` and `split`."""
