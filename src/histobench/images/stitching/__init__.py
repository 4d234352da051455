"""Join a folder of tiles into one pyramidal TIFF."""
