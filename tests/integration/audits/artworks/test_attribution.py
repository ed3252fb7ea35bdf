"""Attribution, gender labels, media and centuries, on the museum's real records."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.audits.artworks.attribution import wikidata
from primafacie.audits.artworks.attribution.gender import attribute_works, normalize_name
from primafacie.audits.artworks.records import build_record_table, read_frame
from primafacie.audits.artworks.sources.directory import read_records
from primafacie.audits.artworks.works import add_medium_and_century
from primafacie.config.met import MetConfig
from primafacie.errors import UserError
from tests.support.replay_server import FEMALE, MALE, build_claim

PISSARRO, EL_GRECO, SIMONE_MARTINI, GADDI_WORKSHOP = 437307, 436572, 458953, 436429


def index_by_object_id(works, column):
    return dict(works["object_id", column].rows())


def build_record(**fields):
    return build_record_table([{"objectID": 1, "artistRole": "Artist"} | fields])


def test_no_default_label_is_wrong(make_met_study, replay_server, real_records, real_json):
    # Worst case: the mock Wikidata labels every entity male, including the masters of workshops.
    study = make_met_study(gender_sources=MetConfig().gender_sources, services=replay_server.services)
    works = attribute_works(study, real_records)
    gender, unattributed_genders = index_by_object_id(works, "gender"), set()
    assert works.height == 1006
    assert [gender[object_id] for object_id in (PISSARRO, EL_GRECO, SIMONE_MARTINI)] == ["male"] * 3
    assert gender[GADDI_WORKSHOP] == "unknown"
    female_ids = {
        object_id for object_id, api_record in real_json.items() if api_record["artistGender"] == "Female"
    }
    designers = {155929: "Elsa Schiaparelli", 155682: "Elizabeth Hawes"}
    assert set(works.filter(gender="female")["object_id"]) == female_ids | set(designers)
    assert designers.items() <= index_by_object_id(works, "artist").items()
    for object_id, api_record in real_json.items():
        name, prefix = api_record["artistDisplayName"], api_record["artistPrefix"].lower()
        if (
            (prefix and "attributed to" not in prefix)
            or any(
                word in api_record["artistSuffix"].lower()
                for word in ("workshop", "collabor", "follow", "assist")
            )
            or name.startswith(("Master ", "Monogrammist", "Pseudo", "Follower"))
            or name.endswith((" Master", " Painter", " Workshop"))
            or any(other["name"].startswith("and ") for other in api_record["constituents"] or [])
        ):
            unattributed_genders.add(gender[object_id])
    assert unattributed_genders == {"unknown"}
    assert works.filter(gender="male").height > 700
    assert dict(works["gender", "gender_source"].unique().rows()) == {
        "male": "wikidata",
        "female": "met",
        "unknown": None,
    }


def test_the_bulk_file_and_the_api_agree(make_met_study, real_records, shared_data):
    frame = read_frame(shared_data / "MetObjects-reconstructed.csv", "the frame")
    from_frame, from_api = (attribute_works(make_met_study(), records) for records in (frame, real_records))
    joined = from_frame.join(from_api, on="object_id")
    assert (frame.height, joined.height > 150) == (1171, True)
    assert joined["gender"].equals(joined["gender_right"])
    assert (joined["attribution"] == joined["attribution_right"]).mean() > 0.98
    assert index_by_object_id(from_frame.filter(artist="Anne Hall"), "gender").popitem()[1] == "female"


@pytest.mark.parametrize(
    ("fields", "attribution"),
    [
        ({"artistDisplayName": "Jean Hey (called Master of Moulins)"}, "one artist"),
        ({"artistDisplayName": "Nicola di Maestro Antonio d'Ancona"}, "one artist"),
        ({"artistDisplayName": "Rosa Bonheur", "artistPrefix": "Attributed to"}, "one artist"),
        ({"artistDisplayName": "Rosa Bonheur", "artistPrefix": "Formerly attributed to"}, "no maker named"),
        ({"artistDisplayName": "Rosa Bonheur", "artistPrefix": "Copy after"}, "copy"),
        ({"artistDisplayName": "Rosa Bonheur", "artistPrefix": "Circle of"}, "follower"),
        ({"artistDisplayName": "Rosa Bonheur", "artistSuffix": "(?)"}, "uncertain"),
        ({"artistDisplayName": "Mary, Queen of Scots", "artistRole": "Sitter"}, "no maker named"),
        ({"artistDisplayName": "Maya artist(s)"}, "anonymous"),
        ({"artistDisplayName": "F. J., Switzerland"}, "anonymous"),
        ({"artistDisplayName": "Liberty & Co."}, "firm"),
        ({"artistDisplayName": "Beauvais", "artistRole": "Manufactory"}, "firm"),
        ({"artistDisplayName": "Italian, Lombard (probably Pavia)"}, "culture"),
        ({"artistDisplayName": "Bayne and Napier"}, "several makers"),
        ({}, "no maker named"),
    ],
)
def test_only_one_artist_has_a_gender(make_met_study, fields, attribution):
    work = attribute_works(make_met_study(), build_record(artistGender="Female", **fields)).row(0, named=True)
    assert work["attribution"] == attribution
    assert work["gender"] == ("female" if attribution == "one artist" else "unknown")


@pytest.mark.parametrize(("role", "attribution"), [("Sitter", "one artist"), ("Artist", "several makers")])
def test_the_gender_of_another_constituent_is_not_the_artists(make_met_study, role, attribution):
    constituents = [
        {"role": "Artist", "name": "George Vertue"},
        {"role": role, "name": "Anne Hall", "gender": "Female"},
    ]
    work = attribute_works(
        make_met_study(), build_record(artistDisplayName="George Vertue", constituents=constituents)
    )
    assert work["attribution", "gender"].row(0) == (attribution, "unknown")


def test_first_names_reproduce_the_papers_faults(make_met_study, real_records):
    study = make_met_study(gender_sources=["met", "first_name"], first_listed=True)
    works = attribute_works(study, real_records).filter(gender="female", gender_source="first_name")
    assert {PISSARRO, EL_GRECO, SIMONE_MARTINI} <= set(works["object_id"])
    assert "Andrea Mantegna" in works["artist"]
    assert (
        attribute_works(study, build_record(artistDisplayName="Maya artist(s)"))["gender"].item() == "female"
    )
    assert "GENDER GUESSED from first names" in study.get_caveats("met")


def test_overrides_take_precedence_and_avoid_wikidata_requests(
    make_met_study, replay_server, real_records, tmp_path
):
    (path := tmp_path / "overrides.csv").write_text(
        "artist,gender\ncamille  PISSARRO,Male\nRosa Bonheur,non-binary\n"
    )
    study = make_met_study(
        overrides=path, gender_sources=MetConfig().gender_sources, services=replay_server.services
    )
    works = attribute_works(
        study, real_records.filter(pl.col("object_id").is_in([PISSARRO, 435702, GADDI_WORKSHOP]))
    )
    assert works["gender", "gender_source"].rows() == [
        ("non-binary", "overrides"),
        ("unknown", None),
        ("male", "overrides"),
    ]
    assert not replay_server.request_counts
    path.write_text("artist,gender\nPaul Cézanne,male\nPaul Cezanne,female\n")
    with pytest.raises(UserError, match=r"row 2.*another gender"):
        attribute_works(study, real_records)


def test_one_persons_spellings_are_one_artist_and_namesakes_are_two(make_met_study):
    credits = [
        ("Goya", "Q5432", ""),
        ("Goya (Francisco)", "Q5432", ""),
        ("Jo Ray", "Q1", "Female"),
        ("Jo Ray", "Q2", ""),
    ]
    fields = ("artistDisplayName", "artistWikidata_URL", "artistGender")
    records = build_record_table(
        {"objectID": index} | dict(zip(fields, credit, strict=True)) for index, credit in enumerate(credits)
    )
    assert attribute_works(make_met_study(), records)["artist_id", "gender"].rows() == [
        ("Q5432", "unknown"),
        ("Q5432", "unknown"),
        ("Q1", "female"),
        ("Q2", "unknown"),
    ]


@pytest.mark.parametrize(
    ("claims", "gender"),
    [
        ([build_claim(1052281)], "female"),
        ([build_claim(48270), build_claim(FEMALE)], "non-binary"),
        ([build_claim(18116794)], "other"),
        ([build_claim(MALE), build_claim(FEMALE, "preferred")], "female"),
        ([build_claim(MALE, "deprecated")], None),
        ([build_claim(MALE), build_claim(FEMALE)], None),
        ([{"mainsnak": {"snaktype": "somevalue"}, "rank": "normal"}], None),
    ],
)
def test_gender_is_parsed_from_the_best_ranked_claims(claims, gender):
    assert wikidata.parse_gender(claims) == gender


def test_recorded_wikidata_responses_are_parsed_and_cached(make_met_study, replay_server, shared_data):
    def build_recorded_response(name):
        return lambda body: (200, (shared_data / "wikidata" / f"{name}.json").read_bytes())

    study = make_met_study(services=replay_server.services)
    replay_server.faults["/w/api.php"] = [
        build_recorded_response(name)
        for name in ("error-maxlag-full", "wbgetentities-Q6-Q42-P31", "wbgetentities-Q32063953")
    ]
    assert wikidata.look_up_genders(study, ["Q6", "Q42"]) == {"Q6": None, "Q42": "male"}
    assert wikidata.look_up_genders(study, ["Q32063953"]) == {"Q32063953": None}
    replay_server.invalid_entities = {"Q103"}
    ids = [f"Q{item_id}" for item_id in range(100, 108)]
    assert wikidata.look_up_genders(study, ids) == dict.fromkeys(ids, "male") | {"Q103": None}
    replay_server.request_counts.clear()
    assert len(wikidata.look_up_genders(study, [*ids, "Q42"])) == 9
    assert not replay_server.request_counts


def test_years_map_to_centuries_and_media_to_groups():
    years = {-1800: "before the 10th c. BCE", -501: "6th c. BCE", -500: "5th c. BCE", -1: "1st c. BCE"}
    years |= {0: None, 1: "1st c. CE", 1799: "18th c. CE", 1800: "19th c. CE", 153505: None}
    dated = build_record_table(
        {"objectID": 1, "objectBeginDate": year, "objectEndDate": year} for year in years
    )
    assert add_medium_and_century(dated, MetConfig())["century"].to_list() == list(years.values())
    media = {
        "Oil  on paper": "painting",
        "Gold foil": "other",
        "Printed cotton": "other",
        " Etching": "print",
    }
    media |= {"Gelatin silver print": "photograph", "Red chalk": "drawing_paper", "BRONZE": "sculpture"}
    records = build_record_table({"objectID": 1, "medium": medium} for medium in media)
    assert add_medium_and_century(records, MetConfig())["medium_group"].to_list() == list(media.values())


@given(st.text(alphabet="abcéñüøł ABÉ", min_size=1))
def test_normalization_ignores_case_diacritics_and_whitespace(text):
    variant = text.lower().translate(str.maketrans("éñüøł", "enuol")).upper().replace(" ", "\u00a0 ")
    assert pl.select(normalize_name(pl.lit(text)) == normalize_name(pl.lit(variant))).item()
    assert not pl.select(normalize_name(pl.lit(text)) == normalize_name(pl.lit(text + "x"))).item()


def test_a_git_lfs_pointer_and_invalid_records_are_rejected(tmp_path):
    with pytest.raises(UserError, match="Git LFS"):
        read_frame(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "MetObjects.csv")
    (tmp_path / "objects").mkdir()
    (tmp_path / "objects/7.json").write_text(json.dumps({"objectID": 8}))
    (tmp_path / "objects/9.json").write_text("<html>")
    with pytest.raises(UserError, match=r"(?s)7.json holds object 8.*9.json is not"):
        read_records(tmp_path)
