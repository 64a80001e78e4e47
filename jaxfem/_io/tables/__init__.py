"""Find tables in text files and workbooks, for flow curves and probes alike."""
