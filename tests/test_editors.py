"""What an editor sees of the lazily imported package."""

import jedi

import iqc_control as iqc


def test_an_editor_sees_every_public_name():
    seen = {completion.name for completion in jedi.Script("import iqc_control as iqc\niqc.").complete()}
    assert "Feedback" in iqc.__all__ and set(iqc.__all__) <= seen
