"""One description of the data, whatever holds it: a table, and a schema of its columns."""
