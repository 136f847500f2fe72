"""Multimodal block pushing."""
