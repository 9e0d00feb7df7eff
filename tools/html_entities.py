"""Writes the HTML standard's named character references as a C++ string.

python tools/html_entities.py > src/text/html_entities.inc
"""

import textwrap
from html.entities import html5

entries = " ".join(f"{name}={','.join(f'{ord(c):x}' for c in text)}" for name, text in sorted(html5.items()))
print("// The named character references of the WHATWG HTML standard (CC BY 4.0). Made by tools/html_entities.py.")
for line in textwrap.wrap(entries, 116):
    print(f'" {line}"')
print('" "')
