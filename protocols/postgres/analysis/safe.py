"""PostgreSQL's functions and operators that cannot be made to fail for chosen values."""

from protocols.sql.schema import Safe

_ALWAYS = frozenset(
    """upper lower initcap casefold length char_length character_length octet_length bit_length ascii reverse md5
    sha224 sha256 sha384 sha512 btrim ltrim rtrim concat concat_ws replace translate strpos position starts_with
    quote_ident quote_literal quote_nullable to_json to_jsonb row_to_json array_to_json json_typeof jsonb_typeof
    jsonb_pretty json_build_array jsonb_build_array array_to_string cardinality pg_typeof pg_column_size
    count min max sum avg array_agg string_agg json_agg jsonb_agg bool_and bool_or every first_value last_value
    rank dense_rank mode abs sign ceil ceiling floor and or not || = <> < <= > >= text varchar bpchar""".split()  # noqa: SIM905
)
_WITH_CONSTANTS = {
    **dict.fromkeys(("left", "right", "lpad", "rpad", "split_part", "lag", "lead", "regexp_replace", "overlay"), 0),
    **dict.fromkeys(("substr", "substring", "encode", "convert_to", "to_char", "round", "trunc", "array_length"), 0),
    **dict.fromkeys(("extract", "date_part", "date_trunc", "format"), 1),
}
_OBJECTS = frozenset(f"json{b}_{name}" for b in ("", "b") for name in ("build_object", "object_agg"))

_DOCUMENTS = _OBJECTS.union(
    ("json", "jsonb", "to_json", "to_jsonb", "row_to_json", "array_to_json"),
    (f"json{b}_{name}" for b in ("", "b") for name in ("agg", "build_array")),
)

SAFE = Safe(_ALWAYS, _WITH_CONSTANTS, _OBJECTS, _DOCUMENTS)
