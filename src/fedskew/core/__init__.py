"""What all of the rest needs: errors, checks, random streams and text."""
