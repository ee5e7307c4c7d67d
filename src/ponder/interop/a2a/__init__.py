"""Agents on other servers, reached through the Agent2Agent protocol."""
