"""From Python to terms: an interpreter that, where Python would compute, writes down a term."""
