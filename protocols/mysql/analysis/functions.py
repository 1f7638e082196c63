"""The built-in functions that neither reach stored data nor change anything. No other is understood."""

import re

from protocols.sql.schema import SafeFunctions

# These neither fail nor take long, whatever they are given. Warnings are kept from the user by other means.
_SURE = """
    and or not = <> < <= > >= <=> between is like case
    coalesce ifnull nullif isnull nvl greatest least strcmp field concat concat_ws lower lcase upper ucase length
    char_length character_length octet_length bit_length trim ltrim rtrim left right substring substr mid reverse
    substring_index locate instr position ascii ord md5 sha sha1 sha2 crc32 soundex quote count min max any_value
    group_concat json_array json_arrayagg first_value last_value row_number rank dense_rank year month day dayofmonth
    date now curdate current_date current_timestamp database schema version
"""
_OTHERS = """
    abs acos adddate addtime aes_decrypt aes_encrypt asin atan atan2 avg bin bin_to_uuid bit_and bit_count bit_or
    bit_xor cast ceil ceiling char charset chr coercibility collation compress connection_id conv convert convert_tz
    cos cot cume_dist current_role current_time current_user curtime date_add date_format date_sub datediff dayname
    dayofweek dayofyear degrees elt exp export_set extract find_in_set floor format format_bytes found_rows from_base64
    from_days from_unixtime grouping hex hour inet6_aton inet6_ntoa inet_aton inet_ntoa insert interval is_free_lock
    is_ipv4 is_ipv6 is_used_lock is_uuid json_array_append json_array_insert json_compact json_contains
    json_contains_path json_depth json_detailed json_equals json_exists json_extract json_insert json_keys json_length
    json_merge json_merge_patch json_merge_preserve json_object json_objectagg json_overlaps json_pretty json_query
    json_quote json_remove json_replace json_search json_set json_type json_unquote json_valid json_value lag last_day
    last_insert_id lead ln localtime localtimestamp log log10 log2 lpad make_set makedate maketime match median
    microsecond minute mod monthname nth_value ntile oct percent_rank period_add period_diff pi point pow power quarter
    radians rand random_bytes regexp_instr regexp_like regexp_replace regexp_substr repeat replace round row_count rpad
    sec_to_time second session_user sign sin space sqrt st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer
    st_contains st_distance st_distance_sphere st_geomfromgeojson st_geomfromtext st_geomfromwkb st_intersects st_srid
    st_within st_x st_y std stddev stddev_pop stddev_samp str_to_date subdate subtime sum sysdate system_user tan time
    time_format time_to_sec timediff timestamp timestampadd timestampdiff to_base64 to_char to_days to_seconds truncate
    uncompress unhex unix_timestamp user utc_date utc_time utc_timestamp uuid uuid_short uuid_to_bin var_pop var_samp
    variance week weekday weekofyear yearweek if value get_lock release_lock release_all_locks sleep benchmark
"""
BUILT_IN = frozenset((_SURE + _OTHERS).split())
# Every server has these, so written bare and with no space before the bracket they cannot mean a stored function.
_UNIVERSAL = """
    count min max sum avg concat concat_ws coalesce ifnull nullif lower upper length char_length trim left right substr
    substring reverse replace round abs now cast convert group_concat date year month day
"""
UNIVERSAL = frozenset(_UNIVERSAL.split())
# What these do with an argument can be timed, or seen afterwards.
TESTING = re.compile(r"sleep|benchmark|release_(all_)?locks?")

SAFE = SafeFunctions(
    always=frozenset(_SURE.split()),
    with_constants=dict.fromkeys(
        ("replace", "round", "truncate", "date_format", "lag", "lead", "nth_value", "json_extract", "lpad", "rpad"), 0
    ),
    objects=frozenset(("json_object", "json_objectagg")),
    documents=frozenset(("json_object", "json_objectagg", "json_array", "json_arrayagg", "json_extract")),
    lazy=True,
    coerces=True,
    integer="int8",
    skipping_nulls=("concat_ws",),
)
