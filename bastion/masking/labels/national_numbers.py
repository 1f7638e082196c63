"""The labels of national numbers, in their own countries' languages too. `table` includes them.

An abbreviation that often means something else, as `pps` and `rfc` do, is not `sure`.
"""

from bastion.masking.labels.meaning import Meaning


def _number(shape: str, sure: str, among_people: str = "", by_value: str = "") -> Meaning:
    return Meaning("national_id", shape, sure, among_people, by_value, unless="country país authority scan categoria")


NATIONAL_NUMBERS = (
    # These have no check that holds in every country.
    _number(
        "document",
        """
            passport national_id driver_license driver_licence driving_licence driving_license passaporte pasaporte
            passeport passaporto reisepass personalausweis carta_condução carnet_conducir licencia_conducir
        """,
    ),
    _number("any_national", "", by_value="tax_id tax_number taxpayer_id tin id_number personal_number personal_code"),
    _number("lettered", "", by_value="document documento"),
    # Brazil
    _number("cnh", "cnh carteira_motorista carteira_habilitação carteira_nacional_habilitação"),
    _number("voter", "título_eleitor título_eleitoral inscrição_eleitoral"),
    # The European Union
    _number("dni", "dni", "nie"),
    _number("nif", "nif numéro_fiscal", "contribuinte"),
    _number("niss", "niss segurança_social"),
    _number("citizen_card", "cartão_cidadão"),
    _number("whole_citizen_card", "", by_value="cc"),
    _number("nuss", "nuss seguridad_social", "nss naf"),
    _number("nir", "sécurité_sociale", "nir nss", "insee sécu"),
    _number("codice_fiscale", "codice_fiscale fiscal_code", by_value="cf"),
    _number("steuer_id", "steuer_id steueridentifikationsnummer steuerliche_identifikationsnummer steuernummer idnr"),
    _number("svnr", "svnr sozialversicherungsnummer sv_nummer"),
    _number("bsn", "bsn burgerservicenummer sofinummer"),
    _number("belgian", "rijksregisternummer registre_national insz", by_value="rrn numéro_national national_number"),
    _number("luxembourg", "", by_value="matricule"),
    _number("pps", "ppsn", "pps"),
    _number("pesel", "pesel"),
    _number("nip", "", by_value="nip"),
    _number("personnummer", "personnummer samordningsnummer"),
    _number("cpr", "cpr_nummer", "cpr"),
    _number("hetu", "hetu henkilötunnus"),
    _number("baltic", "isikukood asmens_kodas personas_kods"),
    _number("birth_number", "rodné_číslo"),
    _number("hungarian", "adóazonosító taj_szám", "taj"),
    _number("cnp", "cod_numeric_personal", "cnp"),
    _number("egn", "egn"),
    _number("oib", "oib"),
    _number("emso", "emšo jmbg"),
    _number("greek", "amka", "afm"),
    # Spanish America
    _number("curp", "curp"),
    _number("rfc", "", "rfc"),
    _number("rut", "", "rut"),
    _number("cuil", "cuil cuit"),
    _number("cedula", "cédula_identidad cédula_ciudadanía", "cédula"),
)
