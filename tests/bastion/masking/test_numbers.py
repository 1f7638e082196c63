import pytest

from bastion.masking.detectors.numbers import NUMBER_SHAPES


@pytest.mark.parametrize(
    ("shape", "values", "others"),
    [
        ("cpf", "529.982.247-25|52998224725|1234567890|1234567890.0|12.345.678-90", "52998224726|0|1234567891|n/a"),
        ("cnpj", "11.222.333/0001-81|191|360305000104|12.ABC.345/01DE-35", "11222333000182|0|acme"),
        ("cns", "700 0000 0000 0005", "700000000000006"),
        ("pis", "120.56412.54-5", "12056412546"),
        ("rg", "12.345.678-X|MG-12.345.678|12345678 SSP/SP", "123|0000000"),
        ("cep", "01310-100|1310100|50030230.0", "00000000|1234"),
        ("ssn", "536-90-4399|36904399", "000-12-3456|1234"),
        ("phone", "+55 (81) 99876-5432|998765432|555-0100 x12|8199876543.0", "2024-01-02|10.0.0.1|12345|home"),
        ("card", "4111 1111 1111 1111", "4111 1111 1111 1112"),
        ("iban", "DE89 3704 0044 0532 0130 00", "DE89 3704 0044 0532 0130 01|ZZ89370400440532013000"),
        ("document", "FZ123456|D123-4567-8901|123456789", "yes|2024-01-02|01/02/2024|expired|12"),
    ],
)
def test_a_whole_value_is_tested_by_its_labels_shape(shape, values, others):
    test = NUMBER_SHAPES[shape]
    assert [value for value in values.split("|") if not test(value.encode())] == []
    assert [value for value in others.split("|") if test(value.encode())] == []
