"""The whole pool, as its collector has it. Whatever asks the collector runs in a child."""
