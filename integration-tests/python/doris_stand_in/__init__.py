"""A stand-in for Doris and StarRocks."""
