"""What the commands and the page both say of a mesh. Nothing here prints or reads."""
