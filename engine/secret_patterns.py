"""What a secret looks like: by its own form, by the words around it, or by its place in a command.

Each pattern starts at a fixed word and reads a bounded way on, so time is linear. Its group "s" is what is masked, and
it runs only on text that has one of its markers, in lower case. The text may be a JSON string, which must stay valid.
"""

_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\n))"
_TAIL = r"(?:\.[A-Za-z0-9_+/=-]++)*+"
"""The parts of a key after a dot. The full stop of a sentence is none."""

_BY_FORM = [
    (
        ("-----begin",),
        r"(?P<s>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[^-]++|-(?!----))*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)*+))",
    ),
    (
        ("sk-", "k_live_", "k_test_", "whsec_", "glpat-", "xox", "pypi-", "ya29."),
        _START + r"(?P<s>(?:sk-(?=[\w.-]{0,60}[A-Z\d])|[sr]k_(?:live|test)_|whsec_|glpat-|xox[abeprs]-|pypi-Ag|ya29\.)"
        rf"(?:[A-Za-z0-9_-]{{1,15}}+\.){{0,3}}[A-Za-z0-9_-]{{16,}}+{_TAIL})",
    ),
    (
        ("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "hf_", "npm_", "gsk_", "akia", "asia", "aiza", "sg."),
        _START + r"(?P<s>(?:(?:gh[porsu]|hf|npm|gsk)_[A-Za-z0-9]{20,}+|github_pat_\w{20,}+"
        rf"|A[KS]IA[A-Z0-9]{{16}}\b|AIza[\w-]{{30,}}+|SG\.[\w-]{{22}}(?=\.[\w-]{{20}})){_TAIL})",
    ),
    # The first part has only characters that _START cannot follow, or every "eyJ" in a long word would read to its end.
    (("eyj",), _START + rf"(?P<s>eyJ[A-Za-z0-9_-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+{_TAIL})"),
    (("://",), r"://[^\s:/@\"'\\]{0,200}+:(?P<s>[^\s/\"'\\]{1,200})@"),
]

NAMES = (
    r"(?:pass(?:word|wd|phrase)|_pass|_pwd|secret|token|(?:api|access|private|secret|account|signing)[_ -]?key)"
    r"(?:_(?:base|key|value))?"
)
"""Of a field or a variable whose value is a secret."""
_QUOTE = r"(?:\\?[\"'`])?"
_IS = rf"{_QUOTE}\*{{0,2}}(?:[ \t]{{0,8}}[:=]\*{{0,2}}[ \t]{{0,16}}| is:? ){_QUOTE}"
_HAS_DIGIT = r"(?=[^\s\"'\\,;]{0,80}\d)"
# An ampersand belongs to the value unless it starts the next parameter of a URL.
_VALUE = r"(?:[^\s\"'`\\,;&()\[\]{}<>]|&(?!\w{1,30}=)){6,500}+"
_EASTERN = ("비밀번호", "비번", "패스워드", "密码", "密碼", "パスワード")

_BY_NAME = [
    (
        ("bearer ", "authorization"),
        rf"(?i:\bbearer|authorization\W{{1,6}}(?:basic|token)) {_HAS_DIGIT}(?P<s>[\w.~+/=-]{{12,}}+)",
    ),
    (
        ("passw", "passphrase", "_pass", "_pwd", "secret", "token", "key"),
        rf"(?i:{NAMES}{_IS}|--(?:api-key|password|secret|token) ){_HAS_DIGIT}(?!\d+\b|[$/.~])(?P<s>{_VALUE})(?![(\[])",
    ),
    (
        ("passw",),
        r"(?:PASSWORD=|(?i:passw(?:or)?d)\\?[\"']? ?[:=] ?\\?[\"'])(?![$<{\[])(?P<s>[^\s\"'\\]{4,}+)",
    ),
    (
        _EASTERN,
        rf"(?:{'|'.join(_EASTERN)})[는은를을가도로是为為はを]?[ \t]{{0,4}}[:：=]?[ \t]{{0,4}}(?:{_QUOTE}|[「“])"
        r"(?=[!-~]{0,80}\d)(?P<s>(?:(?![\"'`\\,;()\[\]{}<>])[!-~]){4,500}+)",
    ),
]

# In a sentence no sign says that a value follows, so the value must also look like no word, name, path or number.
_OWN_WORD = r"(?=[AaCcLlPpSsTt])(?:(?<![A-Za-z0-9])|(?<=\\n))"
"""The look at its first letter only saves time."""
_KEY_WORD = (
    rf"{_OWN_WORD}(?i:(?:api|access|private|secret|signing|licen[sc]e|auth)[_ -]?keys?|token|secret|credentials?)"
)
_PASSWORD_WORD = rf"{_OWN_WORD}(?i:pass(?:word|wd|phrase|code))"
_PASSWORD_MARKERS = ("passw", "passphrase", "passcode")
_NO_PATH = r"(?![\w./-]{0,200}\.(?:[a-z]{1,4})(?![\w.+/=-]))"
_RANDOM_KEY = (
    rf"{_NO_PATH}(?=[\w.+/=-]{{0,60}}?(?:(?=[A-Za-z]{{0,15}}\d)(?=\d{{0,15}}[A-Za-z])[A-Za-z0-9]{{12}}"
    r"|(?:\d{1,9}[A-Za-z]{1,9}){3}|(?:[a-z]{1,2}[A-Z]{1,2}){5}|[0-9a-f]{4}-[0-9a-f]{12}))"
    r"(?P<s>[A-Za-z0-9][A-Za-z0-9_+/=~-]{0,500}+(?:\.[A-Za-z0-9_+/=-]{1,500}+){0,8}+)(?<=[!-~]{12})(?![(\[])"
)
_ODD_PASSWORD = (
    rf"{_NO_PATH}(?![$/.~*-]|(?i:sha|md|argon|pbkdf|base|utf|oauth|aes|v)-?\d|\d{{1,4}}-?[a-z]{{2,12}}\b)"
    r"(?=[^\s\"'\\,;]{0,80}?(?:[A-Za-z][\d@#$%^]|[\d!][A-Za-z]|[A-Za-z][_!-]\d{2}))"
    rf"(?P<s>{_VALUE})(?![(\[])"
)
_FOR_WHAT = r"(?: \([\w .-]{1,30}\)| (?:for|of|on|to|in|at|from|that|I|we|you|they)(?: [\w.@'-]{1,40}+){1,5}?)?"
_IS_NOW = r",? (?:which |it )?(?:is|was|will be|should be)(?: now| still)?:?"
_LINK = (
    rf"[*`]{{0,2}}(?:{_FOR_WHAT}(?:{_IS_NOW}|'s|:| =| [=-]>| to| as)(?:\s|\\n){{1,8}}+| {{1,8}}+)"
    r"\(?\*{0,2}(?:\\?[\"'`]|[\u201c\u2018])?"
)
_WORD_START = r"(?:(?<![^\s\"'`])|(?<=\\n))"
_IS_THE = rf"{_QUOTE} (?:is|as) (?:my|the|our)(?: [\w-]{{1,30}}){{0,2}}? "
_IS_THE_MARKERS = (" is my ", " is our ", " is the ", " as my ", " as the ")

_IN_A_SENTENCE = [
    (("key", "token", "secret", "credential"), rf"{_KEY_WORD}(?:,| [\u2013\u2014-])?{_LINK}{_RANDOM_KEY}"),
    # A key of no named kind may be that of a cache or a table, which is seldom in both cases.
    (
        ("key",),
        rf"(?<![A-Za-z])[Kk]ey{_LINK}"
        rf"(?=[\w-]{{20}})(?=[\w-]{{0,40}}[A-Z])(?=[\w-]{{0,40}}[a-z]){_HAS_DIGIT}{_RANDOM_KEY}",
    ),
    (("pwd", "pass:"), rf"(?<![\w$-])(?:pwd(?: is|:)|pass:) {_QUOTE}{_ODD_PASSWORD}"),
    (_PASSWORD_MARKERS, rf"{_PASSWORD_WORD}{_LINK}{_ODD_PASSWORD}"),
    *(
        (markers, rf"{_WORD_START}(?=[!-~]{{6,200}}+ [ia]s ){value}{_IS_THE}{word}\b(?! [a-z]{{5}})")
        for markers, value, word in (
            (_IS_THE_MARKERS, _RANDOM_KEY, _KEY_WORD),
            (_PASSWORD_MARKERS, _ODD_PASSWORD, _PASSWORD_WORD),
        )
    ),
]

# A password may be any word, so one that looks plain is known by its place: it is all that the password "is".
_SMALL_WORDS = (
    "an?|the|this|that|these|those|it|its|my|your|our|their|his|her|mine|yours|ours|what|which|where|how|why|not|no"
    "|never|always|also|still|now|then|just|very|too|so|quite|much|more|less|most|in|on|at|of|for|from|to|with|without"
    "|by|as|like|under|over|inside|within|here|there|above|below|and|or|but|if|when|is|was|be|been|being|one|all|each"
    "|both|either|any|some|(?:any|some|no|every|else)(?:thing|where)|again|already|enough|often|today|tomorrow"
    "|only|once|really|rather|pretty|way"
)
_SAID_OF_PASSWORDS = (
    "(?:in|un)?(?:correct|valid|secure|safe|known|set|clear|necessary|sent|right|fit)|wrong|good|fine|okay|best|better"
    "|worse|poor|weak|weaker|strong|stronger|short|shorter|long|longer|easy|easier|hard|simple|complex|common|unique"
    "|random|same|different|identical|similar|equal|empty|blank|null|none|true|false|absent|present|optional|mandatory"
    "|default|temporary|permanent|constant|static|dynamic|fresh|stale|current|ready|done|gone|lost|kept|held|read|reset"
    "|shown|seen|given|taken|chosen|hidden|stolen|broken|written|forgotten|private|public|confidential|personal|local"
    "|plain|plain-?text|clear-?text|text|string|bytes|numeric|alphanumeric|(?:lower|upper)-?case|ascii|unicode|utf-?8"
    "|important|essential|crucial|critical|vital|(?:in)?sufficient|(?:ir)?relevant|redundant|obsolete|risky|tricky"
    "|continue|proceed|log-?in|match|expire|input|output|found|blocked"
    r"|[a-z-]{2,30}(?:ed|[ai]ble|less|ful|ous|ive)|[a-z-]{3,30}(?:ing|ly)"
)
_NO_SMALL_WORD = rf"(?!(?i:{_SMALL_WORDS})(?![\w@#$%^&*+-]))"
_NO_DESCRIPTION = rf"{_NO_SMALL_WORD}(?!(?i:{_SAID_OF_PASSWORDS})(?![\w@#$%^&*+-]))"
_CLAUSE_END = (
    r"""(?=[.,;!]*+(?:$|\r?\n|\\n|\\?["'](?!\w))|[.,;!)]++\s| (?:and|but|so|now|please|if|[(\u2013\u2014-])(?:\b|\s))"""
)
_PLAIN_WORD = rf"{_NO_DESCRIPTION}[^\W_][\w@#$%^&*+-]{{3,63}}+{_CLAUSE_END}"
_PLAIN_WORDS = rf"{_NO_SMALL_WORD}[a-z]{{2,20}}+(?: {_NO_SMALL_WORD}[a-z]{{2,20}}+){{2,11}}{_CLAUSE_END}"
_QUOTE_MARKS = "\"'`\u2018\u2019\u201c\u201d"
_IN_QUOTES = (
    rf"(?!(?i:{_SAID_OF_PASSWORDS})\\?[{_QUOTE_MARKS}])"
    rf"[^\W_](?:[^\n\\{_QUOTE_MARKS}]|(?<=\w)['\u2019](?=\w)){{2,200}}+(?=\\?[{_QUOTE_MARKS}])"
)
_ANY_PASSWORD = (
    rf"\*{{0,2}}(?P<q>\\?[{_QUOTE_MARKS}])?(?P<s>(?(q){_IN_QUOTES}|(?:{_PLAIN_WORD}|(?(phrase){_PLAIN_WORDS}|(?!)))))"
)
_WHICH_PASSWORD = r"(?i:ass(?:word|wd|code|(?P<phrase>phrase)))(?: (?:for|to|on|of)(?: [\w.@'-]{1,40}+){1,4}?)?"

_PLAIN_PASSWORDS = [
    (
        _PASSWORD_MARKERS,
        rf"[Pp](?:(?<![A-Za-z0-9].)|(?<=\\n.)){_WHICH_PASSWORD} (?:is|was|will be)(?: now| still)?:? {_ANY_PASSWORD}",
    ),
    (
        _PASSWORD_MARKERS,
        rf"(?:et|hanged?) (?:my|the|our|its|his|her) (?:[\w-]{{1,30}} )?p{_WHICH_PASSWORD} to {_ANY_PASSWORD}",
    ),
]

_SPACE = r"(?:[ \t]|\\{1,2}(?:\r?\n|\\n)){1,40}+"
_WORD = r"""(?:\\?"[^"\n]{0,300}+"|'[^'\n]{0,300}+'|[^\s|;&`\\]|\\["']){1,300}+"""
_OTHER_WORDS = rf"(?:{_SPACE}{_WORD}){{0,24}}?{_SPACE}"
"""Of the same command: they end at a pipe, a semicolon or the end of the line."""
_OPEN_QUOTE = r"""(?:\\?(?P<q>["']))?"""
_TO_ITS_END = (
    r"(?![,:}\]<{]|(?<!')\$)"
    r"""(?P<s>(?(q)(?:(?!\\?(?P=q))[^\n]){1,200}+(?=\\?(?P=q))|(?!-)[^\s"'`\\|;&)]{1,200}+))"""
)
_ARGUMENT = _OPEN_QUOTE + _TO_ITS_END
"""One word of a shell, quoted or not, unless it is a variable, a placeholder or the next option."""
_NO_PORTS = r"(?![\d.:]{1,30}:\d|rint|ath\b|erm\b|rune\b)"
"""`docker run --name mysql -p3306:3306` and `find /var/lib/mysql -print` name the program, but do not run it."""

_PASSWORD_OPTIONS = {
    # With a space, these programs ask for the password, and the next word is something else.
    r"(?:mysql|mariadb)[a-z-]{0,12}|7z[arz]?|(?:un)?rar": "-p",
    r"mongo(?:sh|dump|restore|export|import|stat|top)?|cqlsh|cypher-shell|twine upload|ncftp[a-z]{0,3}"
    r"|(?:docker|podman|nerdctl|buildah|skopeo|oras|registry|az|oc|cf) login": "-p ?",
    r"sqlcmd|bcp|isql|ipmitool|mosquitto_[ps]ub|(?:un)?zip": "-P ?",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": "-a ",
    r"ldap[a-z]{3,8}|security add-[a-z]{7,8}-password": "-w ",
    r"ssh-keygen": "-[NP] ",
    r"openssl (?:enc|aes-[\w-]{1,12})": "-k ",
}
"""By program, since `-p` is a port or a flag to most."""
_OPTION_OF_ITS_PROGRAM = "|".join(
    rf"(?:{programs})(?:\.exe)?{_OTHER_WORDS}{option}" for programs, option in _PASSWORD_OPTIONS.items()
)
_USER = rf"{_OPEN_QUOTE}[^\s:%,\"']{{0,100}}+"

_IN_A_COMMAND = [
    ((" -p", " -a ", " -w ", " -n ", " -k "), rf"{_START}(?:{_OPTION_OF_ITS_PROGRAM}){_NO_PORTS}{_ARGUMENT}"),
    # Only among its own options: a later -p is the port of the ssh that it runs.
    (("sshpass",), rf"(?:sshpass(?: -v| -P {_WORD})?{_SPACE}-p[ \t]{{0,8}}|SSHPASS=){_ARGUMENT}"),
    (("_pwd=", "_auth="), rf"(?:MYSQL_PWD|REDISCLI_AUTH)={_ARGUMENT}"),
    (
        ("curl", " -a ", "--auth", "lftp", "smbclient"),
        rf"{_START}(?:curl(?:\.exe)?{_OTHER_WORDS}(?:-[sSfLkvi]{{0,6}}[uU] ?|--(?:proxy-)?user[ =])"
        rf"|(?:https?|xh){_OTHER_WORDS}(?:-a |--auth[ =])|(?:lftp|smbclient){_OTHER_WORDS}-[uU] ?)"
        rf"{_USER}[:%,](?!//){_TO_ITS_END}",
    ),
    # curl takes a key as a user with no password.
    (("curl",), rf"{_START}curl{_OTHER_WORDS}(?:-u|--user) {_QUOTE}{_RANDOM_KEY}:"),
    (
        ("pass",),
        r"(?:--(?:(?!no-|ask-)[a-z]{1,12}-){0,2}pass(?:word|wd|phrase)?|-(?:src|dest)?(?:store|key)pass| -password)"
        r"(?:=| (?!(?:flag|option|argument|is|to|or|and|for|in|on|with)\b))" + _ARGUMENT,
    ),
    (
        ("rabbitmqctl", "net use"),
        rf"(?:rabbitmqctl (?:add_user|change_password) |net use{_OTHER_WORDS}/user:){_WORD} (?![/*]){_ARGUMENT}",
    ),
    (("pass:",), rf"-pass(?:in|out|word)? {_OPEN_QUOTE}pass:{_TO_ITS_END}"),
    (
        ("htpasswd",),
        rf"htpasswd -(?:(?=[A-Za-z]{{0,5}}n)|(?P<file>))"
        rf"(?=[A-Za-z]{{0,5}}b)[A-Za-z]{{1,6}} (?(file){_WORD} ){_WORD} {_ARGUMENT}",
    ),
    (("sqlplus",), rf"sqlplus(?: -\w{{1,8}})? {_OPEN_QUOTE}\w{{1,40}}/{_TO_ITS_END}"),
    (
        ("sudo -s", "-stdin", "chpasswd"),
        rf"(?:echo(?: -n)?|printf) {_ARGUMENT}{_QUOTE} ?\| ?(?:sudo -S|(?:sudo )?chpasswd"
        r"|[^|;&\n]{1,200}--password-stdin)",
    ),
    (
        ("identified ", "password '"),
        rf"(?i:identified (?:with \w{{1,40}} )?by|(?:with|login|encrypted) password) "
        rf"(?='){_ARGUMENT}",
    ),
]

LIST_ITEM = (
    r"""(?:"(?:[^\n\\"]|\\.){0,500}+"|'(?:[^\n\\']|\\.){0,500}+'"""
    r"""|\\"(?:[^\n\\"]|\\\\\\.|\\\\|\\u){0,500}+\\"|(?<![\\\w])[\w.]{1,60}+)"""
)
"""A string, one that stands in a JSON string, or a name or number."""
_GAP = r"(?:\s|\\n){0,40}+"
WRITTEN_LIST = rf"\[{_GAP}{LIST_ITEM}(?:,{_GAP}{LIST_ITEM}){{1,60}}+,?{_GAP}\]"

OF_COMMANDS: list[tuple[tuple[str, ...], str]] = [*_IN_A_COMMAND, *_BY_NAME]
"""Those that also apply across the words of an argument list."""
PATTERNS = [*_BY_FORM, *OF_COMMANDS, *_PLAIN_PASSWORDS, *_IN_A_SENTENCE]
