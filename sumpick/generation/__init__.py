"""Candidate generation by beam search or sampling, a decoder-only model or an OpenAI-compatible server."""
