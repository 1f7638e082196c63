from protocols.sql.delimited import DelimitedFormat, DelimitedReader
from tests.fuzz.target import same_however_cut, target

FORMATS = [
    DelimitedFormat(),
    DelimitedFormat(b",", b"\n", b'"', b'"', b"", csv=True),
    DelimitedFormat(b",", b"\n", b'"', b"\\", b"", csv=True),
    DelimitedFormat(b",", b"\r\n", b'"', b"\\", prefix=b">"),
]


@target(seeds=[b'1\t\\N\ta\\tb\\\nc\n>2,"a,""b""\n\\"",\r\n3,NULL,"x'])
def delimited_rows(choice, data):
    def read(pieces):
        reader, rows = DelimitedReader(FORMATS[choice % len(FORMATS)]), []
        for piece in pieces:
            reader.unread += piece
            rows += reader.read()
        return [*rows, *reader.read(last=True)]

    same_however_cut(read, choice, data)
