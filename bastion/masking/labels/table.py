"""The one table of labels, in English, Portuguese and Spanish.

Terms are set apart by spaces, and the words of one term by `_`. Write a term in the singular, with its accents and
without `of`, `de` and the like: it then matches in any letter case, with or without accents, in the plural, and run
together with other words.

A term of a built-in kind masks terminals and live columns, and is searched for in every stream. What is only worth a
suggestion goes under a kind that is not built in, which only `scan` and `check --connect` report.
"""

from bastion.masking.labels.meaning import Meaning
from bastion.masking.labels.national_numbers import NATIONAL_NUMBERS

PEOPLE_IN_ENGLISH = """
    person people persons individual customer cust client patient employee emp staff member student pupil teacher
    contact guest passenger traveler traveller candidate applicant subscriber resident citizen voter donor volunteer
    beneficiary dependent holder cardholder policyholder insured borrower buyer payer payee recipient sender author
    driver doctor physician nurse mother father parent spouse guardian kin child children manager supervisor owner
    lead prospect attendee participant visitor user profile worker tenant actor player salesperson witness
    reviewer commenter instructor practitioner clinician dentist referee claimant guarantor signer signatory consignee
    addressee caregiver husband wife sibling respondent taxpayer purchaser shopper cashier salesman personnel alumni
    learner athlete inmate victim admin administrator receiver requester approver assignee agent
"""
PEOPLE_IN_IBERIAN = """
    pessoa cliente cli paciente funcionário funcionária func colaborador empregado aluno aluna estudante professor
    contato contacto hóspede passageiro candidato assinante morador cidadão eleitor doador beneficiário dependente
    titular portador segurado comprador pagador favorecido destinatário remetente autor motorista médico mãe pai cônjuge
    responsável sócio associado proprietário usuário utilizador utente participante visitante vendedor membro
    voluntário atendido familiar contribuinte locatário inquilino fiador avalista sacado devedor testemunha advogado
    enfermeiro dentista atendente estagiário solicitante requerente representante gerente diretor leitor entregador
    persona empleado trabajador alumno estudiante profesor huésped pasajero suscriptor ciudadano dependiente asegurado
    remitente conductor madre padre cónyuge tutor responsable propietario miembro afiliado docente apoderado acudiente
    chofer enfermero abogado testigo deudor contribuyente postulante encargado lector jugador jogador
    personas
"""
# With these, a `name` is often a login or a program, so that only its value can tell.
ACCOUNTS = "user usuário utilizador worker tenant profile func admin administrator agent"
# With the others of these, it may be a program or a parent element, unless the record is about people.
AMBIGUOUS_PEOPLE = f"""
    {ACCOUNTS} client cli driver parent child children manager supervisor owner sender receiver lead actor player padre
    requester approver assignee
"""
RELATIVES = "mother father spouse husband wife guardian kin mãe pai cônjuge madre cónyuge"
# The address and telephone of one of these are nobody's own.
PREMISES = """
    store shop branch warehouse office plant factory facility site center centre school campus hospital clinic hotel
    restaurant airport station venue library museum theater theatre stadium university institution bank
    server host machine node cluster container pod device interface endpoint peer proxy router printer wallet
    loja filial armazém depósito escritório fábrica escola clínica restaurante aeroporto agência cartório banco servidor
    instituição
    tienda sucursal almacén bodega oficina escuela colegio aeropuerto
"""
THINGS = f"""
    {PREMISES} product item sku article category brand model company organization organisation org business vendor
    supplier shipper carrier manufacturer publisher department team group role permission privilege project
    task package app application service image volume file folder table column schema database index field tag label
    type status country state province city county district region territory currency language plan course class
    subject book film movie album artist track playlist genre event campaign channel job queue topic bucket repository
    repo metadata spec setting option config preference attribute property template module plugin theme menu page report
    form document attachment function method rule policy unit tax rate discount coupon promotion reason shift skill
    asset vehicle pet drug room font domain zone network workflow pipeline step release chart context namespace
    doc medication medicamento disease doença enfermedad vaccine vacina vacuna
    produto artigo categoria marca modelo empresa fornecedor fabricante transportadora editora departamento
    setor equipe grupo projeto serviço arquivo tabela campo país estado cidade município plano curso turma disciplina
    livro tipo fantasia jurídica cargo perfil permissão evento veículo animal unidade anexo exame imagem
    producto artículo proveedor equipo proyecto servicio archivo tabla ciudad provincia libro materia asignatura rol
    permiso vehículo mascota comercio imagen
"""
# These add nothing to a term: `full_name`, `tb_cliente`, `home_phone`, `vchNombre`.
NEUTRAL = """
    full display legal preferred real new old primary secondary main alt alternate other home work personal private
    billing shipping delivery mailing current permanent emergency residential number no nr num line value val text txt
    official previous former additional extra second third master record
    str raw plain tb tbl tab dim fact stg info data detail history hist audit log backup bak archive copy tmp temp list
    vch nvc chr fld col sz tx des dsc
    my db nm ds dt de do da dos das del of the número nro linha completo completa principal residencial comercial
    novo nova antigo atual cobrança entrega cadastro cad dados histórico línea nuevo actual particular envío facturación
    datos registro física emergência pessoal
"""
# After a term, these make the label something about the value: `phone_type`, `password_min_length`.
ABOUT = """
    id uuid guid fk pk sk ref type kind format count total length len size min max limit status state flag verified
    confirmed valid validated enabled disabled required visible hidden optional policy file path dir url uri endpoint at
    on ttl expires expiry expiration timeout lifetime changed updated created sent error errors field column label
    pattern regex template provider source method mode algorithm encryption version prefix suffix header param name hint
    prompt reset strength authentication rule check test service manager store class index idx key seq opt consent
    promotion subject body message notification preference setting frequency category group model brand carrier domain
    server port queue signature footer style order sort rate score percent pct cost price fee attempt complexity
    encoder validator filename location command cmd env policies usage allowed extension extensão
    tipo formato tamanho qtd quantidade situação verificado confirmado válido ativo obrigatório arquivo caminho em
    expiração validade assunto mensagem modelo marca operadora enviado tamaño cantidad estado archivo ruta asunto
    mensaje
"""
# English puts no other word after a secret's term. Portuguese and Spanish put its owner there: `senha_banco`.
AFTER_A_SECRET = """
    hash hashed digest salt base hex confirm confirmation encrypted enc key prod production staging dev live admin root
    user
"""
# Before a term, these ask a question about the value: `has_phone`.
ASKING = """
    is has have use uses show hide allow require requires need needs ask enable disable skip validate verify check
    max min total count send receive can tem possui tiene exibir mostrar enviar recebe
"""
# Before a term, these make it a reference or a code: `id_endereco`. They also begin the names of programs' settings.
REFERRING = "fk id idx tipo tp qtd qtde fl flg ind type"

_NOT_A_STREET = """
    ip ipv mac net network email mail web url server host remote local peer proxy bind listen advertise broadcast
    gateway source src dest dst destination forwarded memory base start end virtual physical return wallet contract
    public external internal socket bus inet ether hw link node pod cluster service redis vault smtp from to reply
    http https grpc rpc tcp udp dns api metrics probe listener broker upstream backend loopback multicast hardware
    foreign load fault stack heap entry register device bitcoin btc eth token website site sender country
    eletrônico electrónico correo rede red book código cod cd viento
"""
_NOT_A_KEY = """
    public pub primary foreign unique sort partition cache idempotency routing row range object host page next
    continuation sync pagination existing pública primaria
"""
# PIS is also a tax, on every Brazilian invoice.
_A_TAX = "valor vl vlr alíquota aliq cst base bc cofins percentual perc retido retenção imposto crédito"
_POSTCODES = "zip_code postal_code post_code postcode código_postal cod_postal"

_BUILT_IN = (
    Meaning(
        "name",
        "name",
        sure="""
            first_name last_name middle_name given_name family_name maiden_name sur_name surname forename lname
            birth_name name_on_card name_first name_last next_kin contact_person billing_name
            sobrenome primeiro_nome último_nome nome_meio nome_completo nome_social nome_civil nome_solteira filiação
            apellido nombre_completo primer_nombre segundo_nombre nombre_pila ape_paterno ape_materno ap_paterno
            ap_materno apaterno amaterno
        """,
        # `fname` is as often a file's.
        among_people="name nome nombre nickname apelido nm nom fname mname",
        by_value="user_name",
        unless="código cod cd",
    ),
    Meaning(
        "address",
        "street",
        sure="""
            address addr street street_address street_name physical_address home_address
            endereço logradouro rua morada dirección domicilio calle
        """,
        unless=_NOT_A_STREET,
    ),
    Meaning(
        "address",
        "house",
        sure="house_number street_number suite_number",
        among_people="complemento bairro barrio colonia apartment apartamento",
    ),
    Meaning("cep", "cep", sure=f"cep {_POSTCODES}", among_people="zip postal"),
    Meaning("address", "postcode", sure=_POSTCODES, among_people="zip cp"),
    Meaning(
        "birthdate",
        "date",
        sure="""
            birth_date birthdate birthday birth_day birth_month birth_year birth_dt date_birth year_birth dob bday
            nascimento nasc nascto data_aniversário nacimiento fecha_nac fec_nac fech_nac f_nac cumpleaños nascido
            nascida nacido nacida fnac
        """,
        among_people="birth born aniversário",
        unless="""
            place city country town name local cidade município uf estado país lugar ciudad provincia certidão
            certificate acta rate weight peso
        """,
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
            receta_médica padecimiento anamnesis patología
        """,
        among_people="""
            condition treatment prescription illness vaccine immunization pregnancy cid cie tratamento prescrição vacina
            laudo queixa condição tratamiento vacuna condición diabetes gravidez embarazo
        """,
        unless="payment pagamento pago terms iva fiscal tax",
    ),
    Meaning("health", "icd", sure="", by_value="cid cie"),
    Meaning(
        "secret",
        "password",
        sure="""
            password passwd pwd passphrase pass_phrase passcode secret secret_key api_key private_key
            access_key account_key app_key encryption_key signing_key master_key license_key client_key auth_key
            mosh_key api_token access_token auth_token refresh_token bearer_token session_token id_token bot_token
            reset_token remember_token authentication_token requirepass masterauth bindpw rootpw psk
            senha segredo palavra_passe chave_secreta chave_privada chave_api contraseña contrasenya contrasenia secreto
            clave_secreta clave_privada clave_api clave_acceso
        """,
        unless="existing publishable",
    ),
    Meaning("secret", "password", sure="pass pw", unless="boarding first second single multi render fail"),
    Meaning(
        "secret",
        "password",
        sure="",
        among_people="pin clave",
        by_value="token key credential auth salt chave credencial",
        unless=_NOT_A_KEY,
    ),
    Meaning(
        "email",
        "email",
        sure="email e_mail email_address mail_address correo correo_electrónico correio_eletrônico",
        among_people="mail",
    ),
    Meaning(
        "phone",
        "phone",
        sure="""
            phone telephone cellphone cell_phone tel mobile_number contact_number emergency_number msisdn whatsapp fax
            telefone fone celular telemóvel teléfono telf móvil
        """,
        among_people="mobile cell cel tlf",
        unless="country ddi",
    ),
    Meaning("cpf", "cpf", sure="cpf", by_value="document documento doc tax_id"),
    Meaning("cnpj", "cnpj", sure="cnpj"),
    Meaning("cns", "cns", sure="cns cartão_sus", by_value="sus"),
    Meaning("pis", "pis", sure="pis pasep", among_people="nit nis", unless=_A_TAX),
    Meaning(
        "rg",
        "rg",
        sure="registro_geral carteira_identidade",
        among_people="rg identidade",
        unless="órgão emissor expedidor uf gênero",
    ),
    Meaning("ssn", "ssn", sure="ssn social_security"),
    Meaning("ssn", "whole_ssn", sure="", by_value="social", unless="capital razão razón contrato"),
    Meaning("phone", "whole_phone", sure="", by_value="call zap whats", unless="time duration start end date"),
    Meaning(
        "card",
        "card",
        sure="card_number credit_card debit_card cc_number número_cartão cartão_crédito número_tarjeta tarjeta_crédito",
        among_people="card pan cartão tarjeta",
        unless="approval bandeira",
    ),
    Meaning("card", "cvv", sure="cvv cvc card_security_code"),
    Meaning("iban", "iban", sure="iban"),
)


def _suggested(kind: str, sure: str, among_people: str = "", unless: str = "") -> Meaning:
    return Meaning(kind, "text", sure, among_people, unless=unless)


_SUGGESTED = (
    _suggested("gender", "gender sex sexo identidade_gênero", "gênero pronoun"),
    _suggested("ethnicity", "ethnicity ethnic etnia étnico cor_raça raça_cor", "race raça raza cor_pele"),
    _suggested("religion", "religion religião"),
    _suggested("orientation", "sexual_orientation orientação_sexual orientación_sexual"),
    _suggested("politics", "political_affiliation political_party filiação_partidária"),
    _suggested("marital_status", "marital_status marital civil_status estado_civil edo_civil"),
    _suggested("nationality", "nationality citizenship nacionalidade nacionalidad"),
    _suggested(
        "birthplace",
        """
            birth_place place_birth birth_city city_birth birth_country country_birth naturalidade local_nascimento
            cidade_nascimento lugar_nacimiento ciudad_nacimiento
        """,
    ),
    _suggested("age", "", "age idade edad"),
    _suggested(
        "salary",
        "salary salário sueldo remuneração remuneración",
        "wage income pay_rate hourly_rate renda ingreso_mensual",
        unless="band grade range scale period faixa",
    ),
    _suggested(
        "bank_account",
        """
            bank_account routing_number sort_code conta_corrente conta_bancária chave_pix pix_key cuenta_bancaria clabe
            cbu
        """,
        "account_number número_conta número_cuenta pix",
    ),
    _suggested(
        "vital_signs",
        "blood_pressure heart_rate pressão_arterial frequência_cardíaca presión_arterial frecuencia_cardíaca",
        "weight height bmi glucose peso altura estatura imc glicemia glucosa",
    ),
    _suggested("resume", "curriculum_vitae", "resume cv currículo curriculum hoja_vida"),
    _suggested("photo", "selfie", "photo picture avatar portrait image foto fotografia imagem imagen"),
    _suggested("biometric", "biometric biometria impressão_digital huella_digital huella_dactilar"),
    _suggested(
        "ip_address",
        "client_ip user_ip remote_ip remote_addr login_ip sign_in_ip",
        "ip ip_address ip_addr endereço_ip dirección_ip",
    ),
    _suggested(
        "location", "", "latitude longitude lat lng lon latitud longitud geolocation coordinates spatial_location"
    ),
    _suggested("city", "", "city town cidade município ciudad localidad localidade población"),
    _suggested("username", "", "user_name login login_id log_name login_name screen_name nome_usuário nombre_usuario"),
    _suggested("license_plate", "", "license_plate licence_plate number_plate placa vehicle_registration"),
    _suggested(
        "document",
        "identity_card identity_number identity_document documento_identidad documento_identidade ctps reservista",
        """
            tax_id tax_number taxpayer_id id_number id_card document_number documento cédula licence_number
            license_number identificación certidão
        """,
    ),
)
MEANINGS = (*_BUILT_IN, *NATIONAL_NUMBERS, *_SUGGESTED)
