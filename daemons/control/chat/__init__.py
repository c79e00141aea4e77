"""Hosted chat, as control knows it: who may use it, and passing their requests on."""
