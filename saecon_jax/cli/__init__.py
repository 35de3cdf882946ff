"""The commands. They import heavy libraries only after the arguments are parsed."""
