"""Why a model scored as it did."""
