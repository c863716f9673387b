"""The central control unit: it quantizes, brokers the rounds and recovers from failures."""
