"""Sources of images, the tasks cut from them, and the stream that training reads."""
