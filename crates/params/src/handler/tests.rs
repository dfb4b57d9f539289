use super::*;

const PROPS: &str = "gg.handlerlist = k\ngg.handler.k.type=kafka\ngg.handler.k.KafkaProducerConfigFile=p.properties\n\
                     gg.handler.k.topicMappingTemplate=${tableName}\ngg.handler.k.Mode=op\ngg.handler.k.format=json\n";
const PRODUCER: &str = "bootstrap.servers=one:9093\nacks=1\nlinger.ms=0\n";

fn read_bytes(props: &[u8], producer: &str) -> (Option<(Login, Handler)>, Findings) {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("dirprm")).unwrap();
    std::fs::write(home.path().join("dirprm/k.props"), props).unwrap();
    std::fs::write(home.path().join("dirprm/p.properties"), format!("{PRODUCER}{producer}")).unwrap();
    let mut findings = Findings::default();
    let variables = &Variables::default();
    let read =
        Reading { home: home.path(), group: "rk", variables, findings: &mut findings }.read("/u01/dirprm/k.props");
    (read, findings)
}

fn read(more: &str, producer: &str) -> (Option<(Login, Handler)>, Findings) {
    read_bytes(format!("{PROPS}{more}").as_bytes(), producer)
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    let text = format!("{PROPS}# café\ngg.handler.k.format.jsonDelimiter = CDATA[\\n]  \ngg.handler.other.type=hdfs\n");
    let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<_> = text.chars().map(|c| c as u8).collect();
    for bytes in [format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16, latin1] {
        let (read, findings) = read_bytes(&bytes, "");
        assert_eq!((findings.errors, findings.warnings), (vec![], vec![]));
        let (login, handler) = read.unwrap();
        assert_eq!((&*login.to_string(), &*handler.formatter.delimiter), ("kafka://one:9093/_strait", "\n"));
        assert_eq!((handler.topic.0, handler.joins_transactions), (vec![Keyword::Table], false));
    }
}

#[test]
fn what_would_change_a_message_is_refused_by_name() {
    for (line, word) in [
        ("gg.handler.k.type=kafkaconnect", "kafkaconnect"),
        ("gg.handlerlist=k,hdfs", "several handlers"),
        ("gg.handler.k.format=xml", "xml"),
        ("gg.handler.k.format.prettyPrint=true", "prettyPrint"),
        ("gg.handler.k.format.nested=true", "format.nested"),
        ("gg.handler.k.includeTokens=yes", "neither true nor false"),
        ("gg.contentreplaceregex=a", "gg.contentreplaceregex"),
        ("goldengate.userexit.timestamp=utc+8", "utc+8"),
        ("gg.handler.k.topicPartitioning=tables", "table or none"),
        ("gg.handler.k.format.beforeObjectName=after", "one name"),
        ("gg.handler.k.mode=tx", "mode=op"),
        ("gg.handler.k.keyMappingTemplate=${custom[a.B]}", "${custom[…]}"),
        ("gg.handler.k.keyMappingTemplate=${toLowerCase[${tableName]}", "not closed"),
        ("gg.handler.k.format.metaColumnsTemplate=${position},${txind}", "${txind}"),
        ("gg.handler.k.format.metaColumnsTemplate=${position[a]},${csn[a]}", "two fields a"),
    ] {
        let errors = read(line, "").1.errors;
        assert!(matches!(&errors[..], [error] if error.to_string().contains(word)), "{line}: {errors:?}");
    }
    for line in ["partitioner.class=a.B", "value.serializer=a.B", "ssl.truststore.location=t.jks"] {
        let errors = read("", line).1.errors;
        assert!(
            matches!(&errors[..], [error] if error.message.contains(line.split('=').next().unwrap())),
            "{errors:?}"
        );
    }
}

#[test]
fn templates_nest() {
    let (read, _) =
        read("gg.handler.k.keyMappingTemplate=${groupName}-${toLowerCase[${TableName}.${primaryKeys[|]}]}", "");
    let inner = Template(vec![Keyword::Table, Keyword::Text(".".into()), Keyword::KeyValues("|".into())]);
    assert_eq!(read.unwrap().1.key.0, [Keyword::Text("RK".into()), Keyword::Text("-".into()), Keyword::Lower(inner)]);
}

#[test]
fn a_producers_login_is_translated_and_never_shown() {
    let producer = "bootstrap.servers=SASL_SSL://one:1, two:2\nsecurity.protocol=SASL_SSL\n\
                    sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n  \
                    password = \"hun ter;2==\" username=\"$app\";\npassword\"hunter2\";\n";
    let (read, findings) = read("", producer);
    let login = read.unwrap().0;
    let options = ["bootstrap.servers", "sasl.username", "sasl.password"].map(|name| login.option(&[name]));
    assert_eq!(options, [Some("two:2"), Some("$app"), Some("hun ter;2==")]);
    assert!(matches!(&findings.warnings[..], [warning] if !warning.contains("hunter")), "{:?}", findings.warnings);
}
