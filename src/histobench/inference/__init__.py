"""Running a trained network on many images: the engines, the inputs and the folder of predictions."""
