"""The parts of the reader (`saltus.reading`), and the writing of files."""
