"""Terms that are too short or too common to mask anything by. Only `scan` reads them, to suggest fields.

They are written as in `table`. None of them changes how a stream or a live column is read.
"""

OCCUPATIONS = """
    accountant advisor adviser analyst apprentice architect assistant attorney babysitter barber booker broker captain
    carer chef clerk coach collector consultant contestant contractor coordinator counselor courier creator crew dean
    delegate developer director donator dr editor engineer entrepreneur examiner faculty farmer fellow founder
    freelancer friend graduate head human inspector intern investigator investor judge landlord lawyer leader lecturer
    mechanic mentor nominee officer operator organizer patron pilot poster president principal prof professional
    recruiter registrant rep reporter representative researcher renter rider salesrep secretary seller sponsor surgeon
    tourist trainee trainer useracct usr vet waiter writer
    acompanhante agente amigo analista barbeiro condômino consultor convidado coordenador corretor cuidador doutor
    engenheiro entrevistado filho garçom inscrito instrutor integrante locador mecânico operador orientador palestrante
    pesquisador piloto profissional redator secretário supervisor técnico treinador vendedora veterinário
    abonado administrador arrendatario asesor cajero camarero catedrático coordinador dueño entrenador garante hijo
    inscripto investigador invitado jefe maestro mesero operario profesional repartidor residente viajero
"""
# A `name` in one of these is that of whoever filled it in.
FORMS = """
    comment review feedback testimonial enquiry inquiry booking reservation registration signup appointment guestbook
    comentário depoimento reserva inscrição agendamento testimonio inscripción cita
"""
# The endings of words for what a person does: `pharmacist`, `librarian`, `psicólogo`.
OCCUPATION_ENDINGS = ("acist", "ogist", "apist", "onist", "alist", "entist", "ician", "arian", "ologo", "euta", "iatra")

# By kind, the terms that say it in any table that is not about things.
ANYWHERE = {
    "name": """
        ship_name bill_name ship_to_name bill_to_name billing_first billing_last shipping_first shipping_last name_given
        personal_name cardholder card_name nome_cartão
    """,
    "birthdate": "bdate birthdt dtnasc dtn dnasc nac fecha_n fnacim fech_naci date_born born_on",
    "death": "death_date date_death death_year dod deceased_date data_óbito data_falecimento fecha_defunción",
    "secret": """
        pswd psw passw pword pwrd passwort pass_hash hash_pass contra contrasenha salt token security_answer otp
        activation_code activation_key verification_code reset_code remember_code recovery_code resposta_secreta
        respuesta_secreta
    """,
    "username": "username user_login uname login login_name logon_name logon nome_usuário nombre_usuario",
    "phone": "phno phn mobile mob mobno contact_no landline tlf tfno tlfno telef celu",
    "email": "email_id mail_id emailadd bcc reply_to",
    "card": "card_no cc_num ccno credit_card_no",
    "bank_account": "bank_account_no bank_acct iban_code cuenta_banco conta_banco",
    "document": """
        aadhar aadhaar adhar nric cnic id_proof passport_no passport_id driver_license_no cédula dui carteira_trab
        carteira_trabalho
    """,
    "health": "blood_grp bgroup fator_rh tipo_sangue grupo_sangre genotype diag injury",
    "vital_signs": """
        pulse pulso systolic diastolic respiratory_rate frequência_respiratória frecuencia_respiratoria spo
        oxygen_saturation saturación_oxígeno cholesterol colesterol hemoglobin hemoglobina
    """,
    "license_plate": "license_plate licence_plate plate_number placa placa_veículo placa_vehículo",
}
# By kind, the terms that say it in a table about people.
AMONG_PEOPLE = {
    "name": """
        first last middle given family maiden initial init minit middle_initial mi fn ln sname nam nme fio alias nick
        nomb noms ape apel apell apat amat apepat apemat paterno materno sobnome prenom known_as search_name
    """,
    "address": """
        add adr adrs addrs ads residence house house_no flat locality landmark end ender endr logr compl dir direc dom
        domic residência vivienda casa distrito district suburb comuna
    """,
    "cep": "pincode pin_code postal cp",
    "city": "city town hometown home_town cidade ciudad",
    "phone": "ph pno mobile_no contact contato contacto tele tfn tf cel fono fijo fixo ramal",
    "email": "mail eml correio",
    "birthdate": "born birth bd bdt",
    "birthplace": "born_state born_city birth_state natural_de",
    "gender": "sex sx gen gend is_male is_female",
    "marital_status": "mar_stat mstatus married est_civil ecivil",
    "nationality": "nation",
    "ethnicity": "tribe caste",
    "salary": "sal pay basic_pay earnings annual_income yearly_income monthly_income compensation ingreso honorario",
    "photo": "pic img photo foto image imagem imagen avatar profile_pic profile_image profile_picture foto_perfil",
    "secret": "token hash pin contra clv",
    "username": "user usr usuário",
    "health": "blood sangue sangre rh bp smoker fumante fumador",
    "bank_account": "account_no acct_no acc_no conta cuenta num_cuenta nro_cuenta",
    "document": """
        id_no nid nic sin nin ci cc carnet carné doc ndoc ident identidad identity identification identificação
        proof license licence licencia habilitação dpi ife ine nit ruc run bi crm cro coren crp crmv crea creci oab
        colegiado colegiatura cmp npi insurance_number policy_number cert_number license_number carteirinha
        número_título
    """,
}
# These are terms in `table`, but read loosely they are a status or another word.
TOO_LOOSE = "condition condição condición cid cie card"
# These add nothing to a term, beyond `table.NEUTRAL`.
NEUTRAL = "var int vc strs url path file ruta caminho n nu nb numb ship bill to from end dir addr fecha fec fech"

# A table that is named with one of these, and whose rows are each about someone, is their medical record.
CLINICAL = """
    medical clinical health diagnosis diagnostic prescription prescribes vital lab laboratory allergy symptom therapy
    immunization vaccination surgery radiology pathology triage biopsy blood urine anamnesis adverse medication meds
    clínico saúde diagnóstico prescrição vitais laboratório alergia sintoma terapia vacinação cirurgia triagem biópsia
    sangue urina fezes hemograma anamnese prontuário receituário internação laudo medicação odontograma
    salud prescripción vitales vacunación cirugía triaje sangre orina heces patológico radiográfico medicación
    hospitalización
"""
# So is one that is named with one of these, if its rows are each about a patient.
CLINICAL_FOR_PATIENTS = """
    exam examination test result observation procedure treatment condition history record report scan drug medicine
    outcome measurement assessment
    exame resultado procedimento tratamento histórico evolução receita ficha avaliação atestado medicamento
    examen análisis procedimiento tratamiento historia historial evolución receta antecedente expediente estudio
"""
PATIENTS = "patient pat paciente pac utente encounter consulta admission prontuário expediente"
# A row that refers to one of these is about a patient too.
CARE = (
    "treatment diagnosis prescription tratamento diagnóstico prescrição anamnese internação tratamiento hospitalización"
)
# In any table whose rows are each about a patient, these tell of their health.
COMPLAINTS = """
    reason complaint problem finding dose dosage prognosis prescription treatment medicine condition procedure
    motivo queixa dosagem prognóstico prescrição tratamento receita dosis pronóstico tratamiento receta
"""
# These run the business, even in a medical record.
CLERICAL = """
    id uuid key no num number nro número cod codigo status state estado situação active activo ativo deleted created
    updated modified by date time fecha data hora start stop end cost price amount fee total charge paid payment
    discount coverage costo precio monto valor preço pago priority version system unit type tipo category quantity qty
    cantidad quantidade room bed url cancel cancelled cancellation cancelación cancelamento anulado anulação
"""
# A `token`, `key` or `code` in a table that is named with one of these lets someone in.
CREDENTIALS = "password reset token session credential login auth senha sessão contraseña sesión recuperação"
# A `rate` or an `amount` in a table that is named with one of these is someone's pay.
PAY = "salary payroll payslip wage salário holerite remuneração sueldo nómina planilla"
AMOUNTS = "rate amount gross net basic valor bruto líquido monto importe neto"
