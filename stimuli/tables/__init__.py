"""The parts of reading a trial table: file formats, headers and cell values."""
