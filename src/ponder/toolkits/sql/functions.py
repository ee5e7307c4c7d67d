"""SQL functions that the guard knows by name."""

import re

# These reach past the tables, to files, other sessions, the server's state or SQL in a string,
# and a read-only transaction does not stop them.
FORBIDDEN = re.compile(
    r"""
    load_extension | readfile | writefile | fts3_tokenizer
    | load_file | get_lock | release_lock | release_all_locks | sys_exec | sys_eval
    | set_config | dblink\w* | (query|table|cursor|schema|database)_to_xml\w*
    | ts_stat | ts_rewrite | crosstab\d? | connectby | xpath_table | get_raw_page
    | lo_(import|export|creat|create|unlink|put|get|open|from_bytea|truncate\w*) | lowrite
    | (brin|gin)_(summarize|desummarize|clean)_\w+
    | pg_(read|ls|file|create|drop|copy|logical|replication|backup|wal_replay|log|import)_\w+
    | pg_(try_)?advisory_\w+ | pg_stat_(file|\w*reset\w*) | pg_(terminate|cancel)_backend
    | pg_(reload_conf|rotate_logfile|switch_wal|promote|notify|start_backup|stop_backup)
    | openrowset | openquery | opendatasource
    """,
    re.VERBOSE | re.IGNORECASE,
)

# Built-in functions that only compute, beyond those that sqlglot has a class for.
HARMLESS = re.compile(
    r"""
    date | time | datetime | julianday | unixepoch | strftime | timediff | now | age | getdate
    | curdate | curtime | weekday | yearweek | adddate | subdate | makedate | date_format
    | date_part | datepart | datename | dateadd | timestampadd | unix_timestamp | from_unixtime
    | make_(date|time|timestamp|interval) | justify_(days|hours|interval) | isfinite | timezone
    | total | every | std | printf | quote | typeof | pg_typeof | octet_length | btrim | mid
    | field | find_in_set | strcmp | trunc | div | gcd | lcm | cardinality | isnull
    | regexp_(match|matches|split_to_array|split_to_table) | to_jsonb? | row_to_json
    | array_(lower|upper|positions|to_json) | json_(valid|length|unquote|quote|contains|value)
    | jsonb?_(each|each_text|tree|agg|typeof|object_keys|build_object|build_array|pretty)
    | jsonb?_array_(length|elements|elements_text) | json_group_(array|object)
    """,
    re.VERBOSE | re.IGNORECASE,
)
