"""Findings as sentences, tables and plots.

    Findings -> Section (`tables`, `overview`, `plots`) -> Markdown, LaTeX or HTML; Findings -> CSV

A section holds plain text only. Each format escapes it in one place.
"""
