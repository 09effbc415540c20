// Appended to a report, it uses the page as a reader would and leaves what it saw in <pre id=seen>.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const named = (selector, text) => all(selector).find((each) => each.textContent === text);
  const cells = (row) => [...row.cells].map((cell) => cell.textContent).join('|');
  const seen = [];

  named('#measures button', 'Instructions').click();
  const search = document.getElementById('search');
  search.value = 'Program';
  search.dispatchEvent(new Event('input'));
  named('#functions th', 'Calls').click();
  seen.push(...all('#functions tbody tr').slice(0, 3).map((row) => `row ${cells(row)}`));

  named('#flame div', 'main').click();
  seen.push(`zoomed main ${named('#flame div', 'main').style.width}`);
  seen.push(...all('#flame .match').map((frame) => `frame ${frame.textContent}`));

  all('#functions tbody tr')[0].click();
  seen.push(`histogram ${all('#histogram span:not(.faint)').reduce((sum, cell) => sum + Number(cell.textContent.replaceAll(',', '')), 0)}`);
  seen.push(...all('#callers tr').map((row) => `caller ${cells(row)}`));
  seen.push(...all('#source tr').map((row) => `source ${cells(row)}`));
  seen.push(`scripts ${all('script').length}`, `title ${document.title}`);

  document.body.replaceChildren(Object.assign(document.createElement('pre'), { id: 'seen', textContent: seen.join('\n') }));
}
