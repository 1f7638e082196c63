"""The one table of labels, in English, Portuguese and Spanish.

Terms are set apart by spaces, and the words of one term by `_`. Write a term in the singular, with its accents and
without `of`, `de` and the like: it then matches in any letter case, with or without accents, in the plural, and run
together with other words.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Meaning:
    """The terms that name one sort of value."""

    kind: str
    # The name of the test that a value in a stream must pass.
    shape: str
    # These say the kind by themselves.
    sure: str
    # These say it only beside a word for a person, or in a record or table that is about people.
    among_people: str = ""
    # These say it only if the value is unmistakable.
    by_value: str = ""
    # Beside any of these words, the term means something else.
    unless: str = ""


PEOPLE_IN_ENGLISH = """
    person people persons individual customer cust client patient employee emp staff member student pupil teacher
    contact guest passenger traveler traveller candidate applicant subscriber resident citizen voter donor volunteer
    beneficiary dependent holder cardholder policyholder insured borrower buyer payer payee recipient sender author
    driver doctor physician nurse mother father parent spouse guardian kin child children manager supervisor owner
    lead prospect attendee participant visitor user profile worker tenant actor player salesperson witness
"""
PEOPLE_IN_IBERIAN = """
    pessoa cliente cli paciente funcionário funcionária func colaborador empregado aluno aluna estudante professor
    contato contacto hóspede passageiro candidato assinante morador cidadão eleitor doador beneficiário dependente
    titular portador segurado comprador pagador favorecido destinatário remetente autor motorista médico mãe pai cônjuge
    responsável sócio associado proprietário usuário utilizador utente participante visitante vendedor membro
    persona empleado trabajador alumno estudiante profesor huésped pasajero suscriptor ciudadano dependiente asegurado
    remitente conductor madre padre cónyuge tutor responsable propietario miembro afiliado
"""
# With these, a `name` may be a login, a program or a parent element, so that only its value can tell.
AMBIGUOUS_PEOPLE = """
    user usuário utilizador client cli driver parent child children manager supervisor owner worker tenant profile
    func sender lead actor player padre
"""
THINGS = """
    product item sku article category brand model company organization organisation org business vendor supplier shipper
    store shop branch warehouse office department team group role permission project task package app application
    service server host machine node cluster container pod image volume device file folder table column schema database
    index field tag label type status country state city region currency language plan course school book film movie
    album artist track playlist genre event campaign channel job queue topic bucket repository repo metadata spec
    produto artigo categoria marca modelo empresa fornecedor loja filial departamento equipe grupo projeto serviço
    servidor arquivo tabela país estado cidade município bairro plano curso escola livro banco tipo fantasia
    producto artículo proveedor tienda sucursal equipo proyecto servicio archivo tabla ciudad provincia escuela libro
"""
# These add nothing to a term: `full_name`, `tb_cliente`, `home_phone`.
NEUTRAL = """
    full display legal preferred real new old primary secondary main alt alternate other home work personal private
    billing shipping delivery mailing current permanent emergency residential number no nr num line value val text txt
    str raw plain tb tbl tab dim fact stg info data detail history hist audit log backup bak archive copy tmp temp list
    my db nm ds dt de do da dos das del of the número nro linha completo completa principal residencial comercial
    novo nova antigo atual cobrança entrega cadastro dados histórico línea nuevo actual particular envío facturación
    datos registro
"""
# After a term, these make the label something about the value: `phone_type`, `password_min_length`.
ABOUT = """
    id uuid fk pk ref type kind format count total length len size min max limit status state flag verified confirmed
    valid validated enabled disabled required visible hidden optional policy file path dir url uri endpoint at on ttl
    expires expiry expiration timeout lifetime changed updated created sent error errors field column label pattern
    regex template provider source method mode algorithm encryption version prefix suffix header param name hint prompt
    reset strength authentication rule check test service manager store class index idx key seq opt consent promotion
    tipo formato tamanho qtd quantidade situação verificado confirmado válido ativo obrigatório arquivo caminho em
    expiração validade tamaño cantidad estado archivo ruta
"""
# Before a term, these do the same: `has_phone`, `id_endereco`.
ABOUT_BEFORE = """
    is has have use uses show hide allow require requires need needs ask enable disable skip validate verify check
    max min total count fk id idx tipo tp qtd qtde fl flg ind tem possui tiene es
"""

_NOT_A_STREET = """
    ip ipv mac net network email mail web url server host remote local peer proxy bind listen advertise broadcast
    gateway source src dest dst destination forwarded memory base start end virtual physical return wallet contract
    public external internal socket bus inet ether hw link node pod cluster service redis vault smtp from to reply
    eletrônico electrónico rede red book
"""
_NOT_SECRET = """
    public pub primary foreign unique sort partition cache idempotency routing row range object host page next
    continuation sync pagination existing pública
"""

MEANINGS = (
    Meaning(
        "name",
        "name",
        sure="""
            first_name last_name middle_name given_name family_name maiden_name sur_name surname forename fname lname
            mname birth_name name_on_card next_kin sobrenome primeiro_nome último_nome nome_meio nome_completo
            nome_social nome_civil nome_solteira filiação apellido nombre_completo primer_nombre segundo_nombre
            nombre_pila
        """,
        among_people="name nome nombre nickname apelido nm",
    ),
    Meaning(
        "address",
        "street",
        sure="""
            address addr street street_address street_name endereço logradouro rua morada dirección domicilio calle
        """,
        unless=_NOT_A_STREET,
    ),
    Meaning("address", "house", sure="house_number street_number", among_people="complemento bairro colonia apartment"),
    Meaning(
        "cep",
        "cep",
        sure="cep zip_code postal_code post_code postcode código_postal cod_postal",
        among_people="zip postal",
    ),
    Meaning(
        "address",
        "postcode",
        sure="zip_code postal_code post_code postcode código_postal cod_postal",
        among_people="zip cp",
    ),
    Meaning(
        "birthdate",
        "date",
        sure="""
            birth_date birthdate birthday birth_day birth_year date_birth year_birth dob bday nascimento nasc nascto
            data_aniversário nacimiento fecha_nac fec_nac f_nac cumpleaños nascido nascida nacido nacida
        """,
        among_people="birth born aniversário",
        unless="place city country town name local cidade país lugar ciudad certidão certificate rate weight",
    ),
    Meaning(
        "health",
        "text",
        sure="""
            diagnosis diagnoses icd allergy allergies medication disease symptom disability blood_type blood_group
            medical_history medical_condition medical_note medical_record health_condition health_note health_record
            chronic_condition clinical_note chief_complaint comorbidity hiv mrn
            diagnóstico alergia medicação medicamento doença sintoma deficiência comorbidade tipo_sanguíneo
            grupo_sanguíneo prontuário anamnese histórico_médico condição_saúde queixa_principal receita_médica
            medicación enfermedad discapacidad tipo_sangre historia_clínica historial_médico historial_clínico
            receta_médica padecimiento anamnesis
        """,
        among_people="""
            condition treatment prescription illness vaccine pregnancy cid cie tratamento prescrição vacina laudo queixa
            condição tratamiento vacuna condición
        """,
    ),
    Meaning("health", "icd", sure="", by_value="cid cie"),
    Meaning(
        "secret",
        "password",
        sure="""
            password passwd pwd passphrase pass_phrase pass pw passcode secret secret_key api_key private_key
            access_key account_key app_key encryption_key signing_key master_key license_key client_key auth_key
            mosh_key api_token access_token auth_token refresh_token bearer_token session_token id_token bot_token
            requirepass masterauth bindpw rootpw psk
            senha segredo palavra_passe chave_secreta chave_privada chave_api contraseña contrasenya secreto
            clave_secreta clave_privada clave_api clave_acceso
        """,
        among_people="pin clave",
        by_value="token key credential auth salt chave clave credencial",
        unless=_NOT_SECRET,
    ),
    Meaning("email", "email", sure="email e_mail email_address correo correo_electrónico", among_people="mail"),
    Meaning(
        "phone",
        "phone",
        sure="""
            phone telephone cellphone cell_phone tel mobile_number msisdn whatsapp fax telefone fone celular telemóvel
            teléfono móvil
        """,
        among_people="mobile cell cel tlf",
    ),
    Meaning("cpf", "cpf", sure="cpf", by_value="document documento doc tax_id"),
    Meaning("cnpj", "cnpj", sure="cnpj"),
    Meaning("cns", "cns", sure="cns cartão_sus"),
    Meaning("pis", "pis", sure="pis pasep", among_people="nit nis"),
    Meaning("rg", "rg", sure="registro_geral carteira_identidade", among_people="rg identidade"),
    Meaning("ssn", "ssn", sure="ssn social_security"),
    Meaning(
        "card",
        "card",
        sure="card_number credit_card debit_card cc_number número_cartão cartão_crédito número_tarjeta tarjeta_crédito",
        among_people="card pan cartão tarjeta",
    ),
    Meaning("card", "cvv", sure="cvv cvc card_security_code"),
    Meaning("iban", "iban", sure="iban"),
    Meaning(
        "national_id",
        "document",
        sure="passport national_id driver_license driver_licence driving_licence passaporte pasaporte",
    ),
)
