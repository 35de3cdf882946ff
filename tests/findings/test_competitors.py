from tests.findings.builders import summarize


def test_reviews_count_for_both_products_with_their_themes():
    documents = [{"product": "Orly"}] * 2 + [{"product": "Vesk"}]
    documents += [{"product": "Orly", "text": text} for text in ("I had a VESK.", "Vesker")]
    sides = {"name_a": "Orly", "name_b": "Vesk"}
    comparisons = [sides, sides | {"prediction": "better", "theme": "price"}, sides]
    comparisons.append(sides | {"document": 1, "sentence": "Again."})
    assert summarize(documents, [], comparisons).competitors.rows() == [
        ("Orly", "Vesk", 4, 1, 2, "price (1)", "lid (2)"),
        ("Vesk", "Orly", 3, 2, 1, "lid (2)", "price (1)"),
    ]


def test_product_is_never_its_own_rival():
    rivals = ["Halden", "HA", "halden air", "HA Lounge", "Osk lounge", "Nova 2"]
    products = ["halden-air"] * 5 + ["Nova 2 Pro", "Osk"]
    findings = summarize(
        [{"product": product} for product in products],
        [{"aspect_name": "lounge"}] * 5,
        [{"name_a": a, "name_b": b} for a, b in zip(products, rivals, strict=False)],
    )
    assert findings.competitors.filter(losses=1)["product", "rival"].rows() == [
        ("Nova 2 Pro", "Nova 2"),
        ("halden-air", "Osk"),
    ]
    assert set(findings.ranking["entity"]) == {"halden-air", "Osk", "Nova 2", "Nova 2 Pro"}
    assert "4 comparisons of a product with itself" in findings.notes[0]


def test_much_named_entity_is_the_product_of_a_file_without_products():
    comparisons = [{"name_b": "Zoomo"}] * 10 + [
        {"name_b": "Kab"},
        {"entity_a": "other apps", "name_b": "Kab"},
    ]
    findings = summarize([{"text": "Zoomo is late."}] * 50, [], comparisons)
    assert findings.competitors["product", "rival", "losses"].rows() == [("Zoomo", "Kab", 1)]
    assert "'Zoomo' is taken for the reviewed product" in findings.notes[0]


def test_entity_that_is_named_only_in_comparisons_is_a_rival():
    findings = summarize([{"text": "Use Kab."}] * 12, [], [{"name_b": "Kab"}] * 12)
    assert findings.competitors["product", "rival", "losses"].rows() == [(None, "Kab", 12)]


def test_few_comparisons_are_shown_as_counts_with_a_warning():
    report = summarize([{}], [], [{"name_b": "Kab"}], product_name="Zoomo").report
    rival = report.split("<h2>Main rival")[1].split("</section>")[0]
    assert "<b>1</b> prefer Kab" in rival
    assert "<b>0</b> prefer Zoomo" in rival
    assert "Too few reviews" in rival
    assert "%" not in rival
