from contextlib import contextmanager

from trl_feedback.cli import main


@contextmanager
def opened(browser, output, *runs, **options):
    """The page must raise no error and ask for nothing but itself."""
    assert main(["view", *map(str, runs), "--output", str(output)]) == 0
    page, problems = browser.new_page(**{"viewport": {"width": 1400, "height": 1000}} | options, offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url == output.as_uri() or problems.append(request.url))
    page.goto(output.as_uri())
    yield page
    page.close()
    assert problems == []


def facts(page, panel):
    return dict(zip(*(page.locator(f"#{panel} {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def is_in_sight(locator):
    """Whether its start is neither scrolled out of a pane nor out of the window."""
    return locator.evaluate(
        """element => {
            const [box] = element.getClientRects();
            return element.contains(document.elementFromPoint(box.left + Math.min(box.width / 2, 20), box.top + 6));
        }"""
    )
