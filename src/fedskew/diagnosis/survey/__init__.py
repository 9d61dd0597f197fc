"""A diagnosis from summaries that the sites send: what is asked, what is sent, and the files for both."""
