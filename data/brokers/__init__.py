"""The files that brokers export and take: holdings, fills and orders."""
