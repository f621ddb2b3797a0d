"""From readings to the advert, and the record of how it changes."""
