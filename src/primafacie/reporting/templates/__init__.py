"""The templates of the report. As a package of their own, they count only in the report's fingerprint."""
