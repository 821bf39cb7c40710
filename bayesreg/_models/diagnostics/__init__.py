"""Doubts about the user's model. Each test is written once, for every likelihood and term."""
