"""The names that users' copies of the first release's scripts in `converters/` import."""

from yt8m_grain.cli.conversion import add_conversion_arguments, summary

__all__ = ["add_conversion_arguments", "summary"]
