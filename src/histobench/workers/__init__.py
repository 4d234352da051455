"""Work in other processes: on each of this machine's devices, on a Ray cluster, or in shards."""
