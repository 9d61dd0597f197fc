"""How strata are spread over clients, how large clients are, and what the strata are."""
