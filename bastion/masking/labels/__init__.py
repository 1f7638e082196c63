"""Which keys, headings and column names mean which kind of data. Streams, JSON, SQL columns and `scan` all ask here.

`table` is the vocabulary, in English, Portuguese and Spanish. `words` splits a name into the vocabulary's words,
however it is cased or run together, and `reading` says what those words mean. `loose_terms` and `loose_reading` go
further, for the suggestions of `scan` alone.
"""

from bastion.masking.labels.reading import Label, Strength, is_about_people, is_about_things, labels_of

__all__ = ["Label", "Strength", "is_about_people", "is_about_things", "labels_of"]
