"""Measures rtproxyd beside Redis, Valkey, NATS, mosquitto and a bare copy loop."""
