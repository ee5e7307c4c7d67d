"""Reasoning patterns for LLM agents, as plain functions on one durable runtime."""
