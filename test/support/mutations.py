"""Small random changes to texts, bytes and JSON documents."""

import re

NUMBERS = 0, 1, 2, 3, 7, 17, -1, 255, 2**20, 2**31, 2**63 - 1, -(2**63), 10**30
ODD_TEXTS = "", "\0", "\n", "\t", "é", "٣", "\ud800", "\\", '"', "'", "(" * 300, "9" * 5000, "1e999"

_TOKEN = re.compile(r"[%!#^@]?[A-Za-z_][\w.]*|\d+|->|\.\.\.|\s+|.", re.DOTALL)


def _kind(token):
    return token[0] if token[0] in "%!#^@" else (token.isdigit(), token[0].isalpha(), "." in token)


def mutated(choose, text, words=()):
    """Most changes put a token for one of its kind, so that the text gets past the parser."""
    tokens = _TOKEN.findall(text)
    known = [token for token in (*tokens, *words) if token.strip()] or ["0"]
    for _ in range(choose.choice([1, 1, 1, 2, 3])):
        places = [at for at, token in enumerate(tokens) if token.strip()]
        if not places:
            break
        at, roll = choose.choice(places), choose.random()
        if roll < 0.55:
            named = [n for n in places if tokens[n][-1].isalnum()]
            at = choose.choice(named or places)
            alike = [token for token in known if _kind(token) == _kind(tokens[at])]
            alike += map(str, NUMBERS) if tokens[at].isdigit() else ()
            tokens[at] = choose.choice(alike or known)
        elif roll < 0.7:
            lines = "".join(tokens).split("\n")
            line = lines.pop(choose.randrange(len(lines)))
            for _ in range(choose.randint(len(lines) == 0, 2)):
                lines.insert(choose.randint(0, len(lines)), line)
            tokens = _TOKEN.findall("\n".join(lines))
        elif roll < 0.8:
            del tokens[at : at + choose.choice([1, 1, 2, 5, len(tokens)])]
        elif roll < 0.87:
            tokens[at:at] = tokens[at : at + choose.randint(1, 6)] * choose.choice([1, 2, 40])
        else:
            tokens.insert(at, choose.choice(ODD_TEXTS if roll > 0.95 else known))
    return "".join(tokens)


def mutated_bytes(choose, data):
    at = choose.randint(0, len(data))
    tail = choose.choice([b"", data[at + 1 :], data[at:], data[at // 2 :]])
    return data[:at] + choose.randbytes(choose.choice([0, 1, 1, 8])) + tail


def mutated_json(choose, value):
    """`value` with one part dropped, renamed or replaced."""
    if not isinstance(value, dict | list) or not value or choose.random() < 0.08:
        odd = [None, True, 0.5, float("nan"), [], {}, [[]], [None], {"": {}}, [value], [2, 8]]
        return choose.choice(choose.choice([odd, NUMBERS, ODD_TEXTS]))
    value = value.copy()
    key = choose.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (roll := choose.random()) < 0.07:
        del value[key]
    elif roll < 0.14 and isinstance(value, dict):
        value[choose.choice([*ODD_TEXTS, "tiles", "splits", "tuning", "stages"])] = value.pop(key)
    else:
        value[key] = mutated_json(choose, value[key])
    return value
